"""A padded step hands FA3 the planned rows, and gets zeros for pad rows only."""

from ..shared.dsa_probe import gives_zeros_for_pad_rows, refuses_an_unplanned_real_row


def probe(*targets: str) -> None:
    for target in targets:
        gives_zeros_for_pad_rows(target, "fa3")
        refuses_an_unplanned_real_row(target, "fa3")
