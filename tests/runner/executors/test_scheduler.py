"""The scheduler's rules, against an executor that follows a script."""

from itertools import count
from pathlib import Path

from eitbench.runner.executors.scheduler import MAX_ATTEMPTS, MAX_CRASHES, Scheduler
from eitbench.runner.progress import RemainingTime
from eitbench.runner.request import plan_run
from eitbench.runner.steps.cache import Cache
from eitbench.runner.steps.events import Checkpoint, Output, Retry, WorkerLoss


class ScriptedExecutor:
    """Ends the oldest running step, short ones first, with the events of `script(step)`."""

    def __init__(self, script, cores=1):
        self.script, self.cores, self.running, self.training_counts = script, cores, [], []

    def has_capacity(self, step, may_oversubscribe):
        return may_oversubscribe or len(self.running) < self.cores

    def start(self, step, checkpoint, listener):
        self.running.append(step)
        self.training_counts.append(sum(other.is_training for other in self.running))

    def wait(self):
        step = min(self.running, key=lambda step: step.is_training)
        self.running.remove(step)
        for event in self.script(step):
            yield step, event


def run_scheduler(executor, *methods, seed=0):
    goals = [spec.goal for spec in plan_run("tiny.toml", methods, seed=seed).specs]
    reasons = []
    scheduler = Scheduler(Cache(Path("w")), goals)
    scheduler.run(executor, lambda goal, reason: reasons.append(reason), lambda step, event: None)
    return reasons


def make_executor(get_fit_events):
    return ScriptedExecutor(lambda step: get_fit_events() if step.kind == "fit" else [Output(b"")])


def test_scheduler_fails_fit_that_repeats_same_checkpoint():
    executor = make_executor(
        lambda: [Checkpoint(Output(b""), "same"), WorkerLoss("gone", crashed=False)]
    )
    (reason,) = run_scheduler(executor, "mean")
    assert f"tried {MAX_ATTEMPTS} times: gone" in reason


def test_scheduler_fails_fit_that_keeps_crashing_despite_progress():
    states = map(str, count())
    executor = make_executor(
        lambda: [Checkpoint(Output(b""), next(states)), WorkerLoss("it", crashed=True)]
    )
    (reason,) = run_scheduler(executor, "mean")
    assert f"tried {MAX_CRASHES} times" in reason


def test_scheduler_retries_progressing_fit_after_any_number_of_lost_nodes():
    attempts = count()

    def get_fit_events():
        if (attempt := next(attempts)) == 3 * MAX_CRASHES:
            return [Output(b"")]
        return [
            Checkpoint(Output(b""), str(attempt)),
            WorkerLoss("gone", False) if attempt % 2 else Retry(),
        ]

    assert run_scheduler(make_executor(get_fit_events), "mean") == [None]


def test_scheduler_oversubscribes_cores_in_last_round():
    executor = ScriptedExecutor(lambda step: [Output(b"")], cores=2)
    assert run_scheduler(executor, "deeponet", seed=range(5)) == [None] * 5
    assert max(executor.training_counts) == 3


def test_remaining_time_follows_measured_speed():
    steps = plan_run("disks-submatrix-1pct", "deeponet", seed=range(8)).steps
    total, remaining_time = (
        sum(step.estimate.seconds for step in steps),
        RemainingTime(steps, cores=2),
    )
    assert remaining_time.estimate_seconds(0) == total / 2
    for step in steps:
        remaining_time.record_progress(step, 0.5)
    assert 0.8 * total < remaining_time.estimate_seconds(elapsed_seconds=total) < total
