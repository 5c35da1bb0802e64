import pytest

from jaxstat.runtime.table import Table, rounded


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [
        (1.23456, 0.1, "1.235"),
        (1126259462.41312, 0.002, "1126259462.41312"),
        (98765.4, 2000, "98765"),
        (1.2345e-21, 3e-23, "1.2345e-21"),
        (3.0, 0.0, "3"),
    ],
)
def test_a_value_keeps_the_digits_that_its_spread_needs(value, spread, text):
    assert rounded(value, spread) == text


def test_every_part_stays_text_in_html():
    assert "<i>" not in Table("<i>", ["<i>"], [["<i>"]], ["<i>"])._repr_html_()
