from concurrent.futures import ThreadPoolExecutor

import pytest

from pymc_ppp.calibration.tasks import run_all


def test_results_come_in_order_and_the_bar_counts_them(capsys):
    with ThreadPoolExecutor(2) as pool:
        found = run_all(lambda x: -x, range(601), pool, progressbar=True)
    assert list(found.items()) == [(x, -x) for x in range(601)]
    assert "601/601" in capsys.readouterr().err


def test_an_interrupt_keeps_finished_tasks_and_is_raised_if_there_are_none():
    def job(x):
        if x >= 3:
            raise KeyboardInterrupt
        return x

    with ThreadPoolExecutor(1) as pool:
        assert run_all(job, range(50), pool, progressbar=False) == {0: 0, 1: 1, 2: 2}
    with pytest.raises(KeyboardInterrupt):
        run_all(job, [3], None, progressbar=False)
