"""EasyTPP's models, data loader and training step, driven through its own classes."""

import numpy as np
import torch
from easy_tpp.config_factory import DataSpecConfig, ModelConfig
from easy_tpp.model import NHP, RMTPP, S2P2, THP, AttNHP
from easy_tpp.preprocess.dataset import TPPDataset, get_data_loader
from easy_tpp.preprocess.event_tokenizer import EventTokenizer

from tpp_jax.events.dataset import EventData

MODELS = {"nhp": NHP, "rmtpp": RMTPP, "ssm": S2P2, "thp": THP, "attnhp": AttNHP}
# The variant that the S2P2 paper describes, at the size of our decoder.
S2P2_SPECS = {"P": 16, "int_backward_variant": True, "relative_time": True, "act_func": "gelu"}
S2P2_SPECS |= {"pre_norm": False, "post_norm": True}


class Peer:
    def __init__(self, decoder: str, data: EventData, learning_rate: float, **settings: object) -> None:
        torch.manual_seed(0)
        self.data, marks = data, len(data.sequences.labels)
        config = ModelConfig(
            hidden_size=64,
            num_event_types=marks,
            num_event_types_pad=marks + 1,
            event_pad_index=marks,
            model_specs=S2P2_SPECS if decoder == "ssm" else {},
            **settings,
        )
        self.model = MODELS[decoder](config)
        self.optimiser = torch.optim.Adam(self.model.parameters(), learning_rate)
        spec = DataSpecConfig(num_event_types=marks, pad_token_id=marks, padding_side="right")
        self.tokenizer = EventTokenizer(spec)

    def loader(
        self, index: np.ndarray, shuffle: bool = False, batch_size: int = 64, most: int | None = None
    ) -> torch.utils.data.DataLoader:
        sequences = self.data.sequences
        events = [np.arange(*sequences.offsets[n : n + 2])[:most] for n in index]
        columns = {
            "time_seqs": [np.cumsum(sequences.gaps[part]).tolist() for part in events],
            "time_delta_seqs": [sequences.gaps[part].tolist() for part in events],
            "type_seqs": [sequences.marks[part].tolist() for part in events],
        }
        return get_data_loader(
            TPPDataset(columns), "torch", self.tokenizer, batch_size=batch_size, shuffle=shuffle
        )

    def train_epoch(self, loader: torch.utils.data.DataLoader) -> None:
        self.model.train()
        for batch in loader:
            loss, events = self.model.loglike_loss(**batch)
            self.optimiser.zero_grad()
            (loss / events).backward()
            self.optimiser.step()

    @torch.no_grad()
    def log_likelihood(self, index: np.ndarray, points: int) -> float:
        """Nats an event, by the trapezoid rule on `points` points a gap."""
        model = self.model.eval()
        trained_with = model.use_mc_samples, model.loss_integral_num_sample_per_step
        model.use_mc_samples, model.loss_integral_num_sample_per_step = False, points
        lengths = self.data.sequences.lengths(index)
        batches = self.loader(index[np.argsort(lengths)], batch_size=16)
        loss = sum(model.loglike_loss(**batch)[0].item() for batch in batches)
        model.use_mc_samples, model.loss_integral_num_sample_per_step = trained_with
        return -loss / (lengths - 1).sum()

    @torch.no_grad()
    def predict(self, index: np.ndarray) -> None:
        for batch in self.loader(index):
            self.model.predict_one_step_at_every_event(**batch)

    @torch.no_grad()
    def continue_histories(self, index: np.ndarray, seen: int) -> None:
        for batch in self.loader(index, most=seen):
            self.model.predict_multi_step_since_last_event(forward=True, **batch)
