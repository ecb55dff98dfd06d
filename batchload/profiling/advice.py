"""What the figures mean, in plain words."""

from __future__ import annotations

from typing import Iterator

from batchload.common.text import duration, plain
from batchload.profiling.recorder import Recorder
from batchload.profiling.records import Loop, Phase

_BOUND_SHARE = 0.5
_NOTABLE_SHARE = 0.1
# Getting the GIL back from a busy thread takes 5 ms, and that is no operator.
_NOTABLE_BACKLOG = 0.012

_REMEDIES = {
    "gluon": "Try batchload.DataLoader in the place of Gluon's: it takes the same arguments.",
    "data_iter": (
        "Try more preprocess_threads if the iterator has them, or in its place "
        "batchload.io.ImageRecordIter or batchload.DataLoader(...).as_data_iter()."
    ),
    "other": "Try loading with batchload.DataLoader and num_workers, if this loop does not yet.",
}


def conclusions(recorder: Recorder) -> list[str]:
    loops = [loop for loop in recorder.used_loops() if loop.typical.compute.measured]
    verdict = _verdict(loops) if loops else ["No step of a watched loop has ended."]
    return [*_caveats(recorder, loops), " ".join(verdict)]


def _caveats(recorder: Recorder, loops: list[Loop]) -> Iterator[str]:
    if recorder.every > 1:
        yield f"One step in {recorder.every} was measured; totals are scaled up to all calls."
    if recorder.saw_mx_profiler:
        yield "Warning: mx.profiler was running, so these wall times include its overhead."
    if compiling := sum(loop.compiling for loop in loops):
        yield (
            f"Compiling kernels, or loading them from disk, took {duration(compiling)}. That "
            "happens once, so it is not counted as waiting for data. Loader stages include it."
        )
    for loop in loops:
        if loop.backlog > max(_NOTABLE_BACKLOG, _NOTABLE_SHARE * loop.typical.compute.mean):
            yield (
                f'Warning: the loader of "{plain(loop.name)}" seems to queue operators for later '
                f"batches ({duration(loop.backlog)} of them at one point). waitall waits for those "
                "too, so loading may be counted as compute. Pass Profiler(wait_for=net) to wait "
                "for the net alone."
            )


def _verdict(loops: list[Loop]) -> Iterator[str]:
    share = sum(loop.typical.waited for loop in loops) / sum(loop.typical.seconds for loop in loops)
    waited, seconds = sum(loop.waited for loop in loops), sum(loop.seconds for loop in loops)
    bound = "" if share >= _BOUND_SHARE else "partly " if share >= _NOTABLE_SHARE else "not "
    is_steady = any(loop.typical is loop.steady for loop in loops)
    period = "the steady state" if is_steady else "start-up, which is all that was seen"
    yield f"The job is {bound}bound by data: it waits for batches during {share:.0%} of {period}."
    yield (
        f"A perfect loader would save at most {duration(waited)} of {duration(seconds)} "
        f"({waited / seconds:.0%})."
    )
    worst = max(loops, key=lambda loop: loop.waited)
    if len(loops) > 1:
        yield f'The loop that waits longest is "{plain(worst.name)}".'
    stages = {name: tally.total for name, tally in list(worst.stages.items())}
    if stages and worst.compiling <= _NOTABLE_SHARE * sum(stages.values()):
        yield f"The loader's slowest stage is {_largest(stages, sum(stages.values()))} of its work."
    if share >= _NOTABLE_SHARE:
        yield _remedy(worst)
    elif sum(loop.start_up.waited for loop in loops) >= _NOTABLE_SHARE * seconds:
        yield (
            "Much of the waiting is start-up. If it comes back in every epoch, try "
            "auto_reload=True, which prefetches the next one."
        )
    else:
        yield from _compute_advice(max(loops, key=lambda loop: loop.seconds).typical)


def _remedy(loop: Loop) -> str:
    if loop.source != "batchload":
        return _REMEDIES[loop.source]
    workers = "more workers if cores are idle" if loop.has_workers else "num_workers if it is 0"
    return (
        "Try print(loader.explain()), which names any step that runs per sample and what would "
        f"help; then {workers}, and cache= if the time goes on decoding."
    )


def _compute_advice(phase: Phase) -> Iterator[str]:
    if sections := {name: tally.total for name, tally in list(phase.sections.items())}:
        whole = phase.seconds + phase.nested.total
        yield f"The slowest section is {_largest(sections, whole)} of its loop."
    yield "Try the net instead: mx.profiler shows its operators, and hybridize() helps a Block."


def _largest(totals: dict[str, float], whole: float) -> str:
    name = max(totals, key=totals.__getitem__)
    return f'"{plain(name)}", with {totals[name] / whole if whole else 0:.0%}'
