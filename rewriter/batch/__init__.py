"""Migrating many repositories in one run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import closing

from rewriter.batch import executors, git, state, summary
from rewriter.batch.job import Job, Outcome, Plan
from rewriter.batch.repositories import resolve


def migrate(
    sources: Sequence[str],
    plan: Plan,
    *,
    jobs: int | None,
    scheduler: str | None,
    restart: bool,
    progress: Callable[[str], None],
) -> list[Outcome]:
    """Run what an earlier run has not finished, storing each outcome as it arrives, and write the summary."""
    if plan.branch is not None:
        git.require_branch_name(plan.branch)
    every = [Job(repository, plan) for repository in resolve(sources, plan.output)]
    state.claim(plan.output)
    stamps = {job: state.stamp(job) for job in every}
    outcomes = {job: known for job in every if not restart and (known := state.finished(job, stamps[job]))}
    if outcomes:
        progress(f"Resuming: {len(outcomes)} of {len(every)} are finished")
    if pending := [job for job in every if job not in outcomes]:
        progress(f"Repositories to run: {len(pending)}")
        with closing(
            executors.on_cluster(pending, scheduler) if scheduler else executors.locally(pending, jobs)
        ) as runs:
            for job, outcome in runs:
                state.save(job, stamps[job], outcome)
                outcomes[job] = outcome
                progress(f"[{len(outcomes)}/{len(every)}] {outcome.name}: {summary.describe(outcome)}")
    ordered = [outcomes[job] for job in every]
    summary.write(ordered, plan.output)
    return ordered
