"""What a law is told of a user's past."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float


class Summary(NamedTuple):
    """The input of a time law, a mark law or an amount law. Most laws need only `hidden`.

    Attributes:
        hidden: `model.hidden_size` numbers that the network has made of the history, through a layer that
            belongs to this law. For a mark law they also depend on the time of the event and on the calendar.
        projection: That layer's output before the activation, and without the time.
        events: How many events the user has had. An event at which watching began is not counted.
        age: For how long the user had been watched at their last event.
        mass: The number of events so far, as faded at each of the model's paces.
        usual_amount: The user's mean log amount, standardised. None if events have no amounts.
        time_state: For a time law, its own state.
        exposures: For a time law, the integral of the calendar's factor over each of its pieces. None
            without a calendar.
        feature_factor: For a time law, the factor that features put on the rate. None without features.
        wait: For a mark law, the time from the user's last event to this one.
    """

    hidden: Float[Array, "... size"]
    projection: Float[Array, " size"]
    events: Float[Array, ""]
    age: Float[Array, ""]
    mass: Float[Array, " fades"]
    usual_amount: Float[Array, ""] | None = None
    time_state: Any = None
    exposures: Float[Array, " edges"] | None = None
    feature_factor: Float[Array, ""] | None = None
    wait: Float[Array, "..."] | None = None
