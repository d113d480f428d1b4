"""Laying events out as the arrays of fixed shape that compiled programs take.

A step is one call of a program. It consists of packs, which the devices share, and a pack is a rectangle of
slots. There are three layouts:

- Packed: whole sequences are bin-packed into rows (`batches` for windows, `streams.WholeStreamBatcher`).
- Carried: streams lie end to end, and each step takes the next slots of every row (`streams.StreamBatcher`).
- Padded: each row holds one sequence (`examples`).
"""
