"""Holds back an update until it is known to lose nothing, and checks again before it deletes.

The first check predicts what will go, so that a refusal comes before any change. The second goes
by what the engine did, and comes after the senders have changed. Pulumi deletes last, and not at
all if the program fails, so what arrived in between is kept.
"""

import asyncio
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import pulumi

from fanfold.contract.census import SWITCH_ON, Work
from fanfold.contract.codec import digest
from fanfold.contract.names import KEEPER
from pulumi_fanfold import pulumi_internals
from pulumi_fanfold.program import Program
from pulumi_fanfold.resources.context import Context
from pulumi_fanfold.resources.guard.census import AtRisk, ask_keeper, count, possible_work
from pulumi_fanfold.resources.guard.declared import (
    Declared,
    changes_to_or_from_all,
    providers_place,
)
from pulumi_fanfold.resources.guard.deployed import Deployed, Part, State, split_urn
from pulumi_fanfold.resources.guard.removal import waive
from pulumi_fanfold.resources.guard.replaced import remember, remembered
from pulumi_fanfold.wiring.mistakes import call_deferred
from pulumi_fanfold.wiring.outputs import awaited, when_known

# The first check waits for the program's end, but a program may itself be waiting for a component.
# So after this long, each component is checked on its own.
PATIENCE_SECONDS = 30
# How long the second check waits for an `apply` to declare a component of release 0.2.0.
LATE_SECONDS = 20

Refusal = tuple[str, str]
"""The name that `fanfold:discard` would need, and the reason."""


def guarded(
    component: pulumi.ComponentResource, name: str, opts: pulumi.ResourceOptions | None
) -> pulumi.ResourceOptions | None:
    """The options with which a component, and so each of its children, waits for the check."""
    if not pulumi_internals.has_state():
        return opts
    program = Program.current()
    declared = Declared(component, name, opts or pulumi.ResourceOptions(), _state(program))
    update = _whole_update(program) if program.is_running else Update(program).start()
    update.declared.append(declared)
    checked: Any = awaited(update.wait_for_first_check(declared))
    ours = pulumi.ResourceOptions(depends_on=checked, transformations=[declared.add_child])
    return pulumi.ResourceOptions.merge(opts, ours)


def watch_program() -> None:
    """Check the update even if the program declares no component."""
    if pulumi_internals.has_state() and pulumi.runtime.get_root_resource():
        # The first component reports a mistake in config, and does so without a traceback.
        with suppress(ValueError, TypeError):
            _whole_update(Program.current())


def facts_for_later_updates(context: Context) -> dict[str, object]:
    """What the check of a later update needs to know, and the state would not tell it."""
    program, is_retained = context.program, context.children.options().retain_on_delete
    return {
        # A digest, since it is only compared. A transform may have moved the component elsewhere.
        "providers_region": when_known(digest, providers_place(context).region),
        "absence_deletes": program.is_running and not is_retained,
    }


def _whole_update(program: Program) -> "Update":
    return program.shared("update", lambda: Update(program, is_whole=True).start())


def _state(program: Program) -> State:
    return program.shared("state", lambda: State(pulumi_internals.read_state()))


class Update:
    """Checks the whole program, or one component that is declared in a plugin or an `apply`."""

    def __init__(self, program: Program, is_whole: bool = False) -> None:
        self._program, self._is_whole = program, is_whole
        self.declared: list[Declared] = []
        self._kept: set[Part] = set()  # predicted to be neither deleted nor replaced
        self._taken_over: set[Part] = set()  # matched by a declared child, which may replace it
        self._owners: list[Deployed] = []  # the deployed components that this update may change
        self._unseen: list[Deployed] = []  # those of them that an `apply` may yet declare
        self._replaced: list[AtRisk] = []  # by earlier updates
        self._refusals: list[Refusal] = []

    def start(self) -> "Update":
        awaited(self._check_before_deleting())
        return self

    async def wait_for_first_check(self, component: Declared) -> list[pulumi.Resource]:
        """It gives an empty `depends_on`, which holds the component back until it resolves."""
        if _state(self._program):
            if component.is_complete:
                await component.place()  # a provider's slow start must not count towards the wait
            await asyncio.wait([self._prediction], timeout=PATIENCE_SECONDS)
            update = self
            if self._is_whole and not self._prediction.done():
                update = Update(self._program)
                update.declared.append(component)
            await update._first_check
        return []

    @cached_property
    def _prediction(self) -> "asyncio.Future[None]":
        return asyncio.ensure_future(self._predict())

    @cached_property
    def _first_check(self) -> "asyncio.Future[None]":
        return asyncio.ensure_future(self._check_before_changing())

    async def _names(self) -> set[str]:
        return {split_urn(urn)[1] for each in self.declared for urn in await each.urns}

    async def _predict(self) -> None:
        state = _state(self._program)
        sees_all = self._is_whole and await self._program.end()
        self.declared = [each for each in self.declared if each.is_complete]
        names = await self._names()
        self._replaced = [each for each in remembered(state) if sees_all or each.component in names]
        self._owners = [
            each
            for each in state.components
            if each.name in names or (sees_all and each.pointer.get("absence_deletes", True))
        ]
        # Release 0.2.0 did not record where it declared them, so they are left to the second check.
        old = (e for e in self._owners if e.pointer and "absence_deletes" not in e.pointer)
        self._unseen = [each for each in old if each.name not in names]
        self._kept |= {part for each in self._unseen for part in each.parts}
        owner_of = {part: owner for owner in self._owners for part in owner.parts}
        for component in self.declared:
            successions = await component.successions()
            # A trigger's aliases are not known yet, so its parts are left to the second check.
            undecided = component.undecided_kinds
            owners = {owner_of.get(part) for part in successions}
            self._kept |= {
                part
                for part, owner in owner_of.items()
                if owner in owners and part.kind in undecided and owner.is_for_a_trigger(part)
            }
            for part, child in successions.items():
                self._taken_over.add(part)
                if not (owner := owner_of.get(part)):
                    continue
                if await component.replaces(owner, part, child):
                    self._kept.discard(part)
                else:
                    self._kept.add(part)
                if changes_to_or_from_all(part, child):
                    self._refusals.append((owner.name, f"{owner.name} {_CHANGES_ALL}"))

    async def _check_before_changing(self) -> None:
        await self._prediction
        doomed = {part for owner in self._owners for part in owner.parts} - self._kept
        if self._is_whole:
            self._warn_of_unused_names(doomed.union(*(each.parts for each in self._unseen)))
        await self._refuse_losses(doomed, self._refusals, has_changed=False)
        await self._end_pauses(doomed)
        replaced = self._taken_over - self._kept
        await self._remember(replaced)
        # A keeper is deleted before its successor is made, and its removal check before that.
        await self._waive_removal_checks([each for each in self._owners if each.keeper in replaced])

    async def _check_before_deleting(self) -> None:
        if not _state(self._program):
            return
        await self._first_check
        arns = {each for component in self.declared for each in await component.surviving_arns()}
        await self._wait_for_the_unseen()
        # A function that is replaced has gone by now. The others are all deleted last.
        doomed = {
            part
            for owner in self._owners
            for part in owner.parts
            if part["arn"] not in arns
            and not (part.kind == "Function" and part in self._taken_over)
        }
        await self._remember(doomed & self._taken_over & self._kept)
        if pulumi.runtime.is_dry_run():
            doomed &= self._kept  # the rest has just been counted
        await self._refuse_losses(doomed, [], has_changed=not pulumi.runtime.is_dry_run())
        await self._waive_removal_checks([each for each in self._owners if each.keeper in doomed])

    async def _wait_for_the_unseen(self) -> None:
        """Leave out each that an `apply` declares, since it then has a check of its own."""
        declared, end = self._program.functions, time.monotonic() + LATE_SECONDS
        while any(each.name not in declared for each in self._unseen) and time.monotonic() < end:
            await asyncio.sleep(0.1)
        self._owners = [e for e in self._owners if e not in self._unseen or e.name not in declared]

    async def _end_pauses(self, doomed: Collection[Part]) -> None:
        """End the pause of each queue that will be deleted while its component stays.

        If the update stops, senders may go on filling a queue that the manifest no longer lists.
        """
        queues = [part for part in doomed if part.kind == "Queue"]
        staying = (
            AtRisk.of(owner, possible_work(owner, queues, watch_survivors=False))
            for owner in self._owners
            if owner.keeper not in doomed
        )
        for each in () if pulumi.runtime.is_dry_run() else (*staying, *self._replaced):
            questions = (w.question for w in self._not_discarded(each.component, each.works))
            urls = [name for subject, name, _ in questions if subject.endswith("queue")]
            if urls and each.keeper:
                provider = await self._provider_for(each.keeper.split(":")[4])
                try:
                    await ask_keeper(each.keeper, provider, {SWITCH_ON: urls})
                except Exception as error:
                    reason = f"{each.component} may be paused, and must be unpaused first: {error}"
                    call_deferred(_refuse, [(each.component, reason)], False)

    async def _waive_removal_checks(self, owners: Sequence[Deployed]) -> None:
        """Keep these components' removal checks from counting what has just been judged."""
        for owner in () if pulumi.runtime.is_dry_run() else owners:
            await waive(owner, await self._provider_for(owner.account))

    async def _remember(self, replaced: Collection[Part]) -> None:
        holders = [part for part in replaced if part.kind != "Function"]
        for owner in self._owners:
            works = possible_work(owner, holders, watch_survivors=False)
            await remember(self._program, AtRisk.of(owner, self._not_discarded(owner.name, works)))

    def _not_discarded(self, component: str, works: Sequence[Work]) -> list[Work]:
        discard = self._program.config.discard
        return [each for each in works if each.label not in discard and component not in discard]

    async def _refuse_losses(
        self, doomed: Collection[Part], known: Sequence[Refusal], has_changed: bool
    ) -> None:
        at_risk = [
            AtRisk.of(owner, possible_work(owner, doomed, watch_survivors=not has_changed))
            for owner in self._owners
        ]
        counting = (self._losses(each, has_changed) for each in [*at_risk, *self._replaced])
        found = [each for losses in await asyncio.gather(*counting) for each in losses]
        found += [each for each in known if each[0] not in self._program.config.discard]
        call_deferred(_refuse, found, has_changed)

    async def _losses(self, at_risk: AtRisk, has_changed: bool) -> list[Refusal]:
        if not (works := self._not_discarded(at_risk.component, at_risk.works)):
            return []
        if at_risk in self._replaced and not (at_risk.keeper or has_changed):
            return []  # a move stopped between two keepers, so the second check asks the new one
        try:
            keeper = await self._keeper_of(at_risk, has_changed)
            pulumi.log.info(
                f"Checking that no work is left in what {at_risk.component} would lose."
            )
            provider = await self._provider_for(keeper.split(":")[4])
            counts = await count(keeper, provider, at_risk.region, works, is_last=has_changed)
        except Exception as error:
            labels = sorted({each.label for each in works})
            reason = f"{', '.join(labels)} may hold work, which could not be counted: {error}"
            return [(label, reason) for label in labels]
        return [(each.label, each.describe(n)) for each, n in zip(works, counts, strict=True) if n]

    async def _keeper_of(self, at_risk: AtRisk, has_changed: bool) -> str:
        for component in self.declared if has_changed else ():
            # A rename or a move has replaced the keeper by now.
            former = await component.deployed()
            if former and former.bucket == at_risk.bucket:
                arn = component.context.functions[KEEPER].arn
                return str((await pulumi_internals.value_if_known(arn))[1])
        if not at_risk.keeper:
            raise LookupError(_NO_KEEPER)
        return at_risk.keeper

    async def _provider_for(self, account: str) -> pulumi.ProviderResource | None:
        for component in self.declared:
            if (await component.place())[1] == account:
                return component.context.place.provider
        return None

    def _warn_of_unused_names(self, doomed: Collection[Part]) -> None:
        used = {name for name, _ in self._refusals}
        used |= {name for r in self._replaced for w in r.works for name in (r.component, w.label)}
        for owner in self._owners:
            for work in possible_work(owner, doomed, watch_survivors=True):
                used |= {owner.name, work.label}
        if unused := [name for name in self._program.config.discard if name not in used]:
            pulumi.log.warn(
                f"fanfold:discard names {', '.join(unused)}, but this update deletes nothing of "
                "that name. Take it out, or a later update could delete work without asking."
            )


_CHANGES_ALL = (
    "cannot change between ff.All and another strategy, because neither reads the other's groups. "
    "Add a reducer of another name, send to that, and remove this one when it is empty."
)
_NO_KEEPER = (
    "an older fanfold deployed it, or its update did not finish. Deploy it once without this "
    "change, and then with it."
)


def _refuse(refusals: Sequence[Refusal], has_changed: bool) -> None:
    if not refusals:
        return
    names, reasons = (dict.fromkeys(each) for each in zip(*refusals, strict=True))
    opening = "This update stopped before its deletions, which would lose work:"
    raise ValueError(
        (opening if has_changed else "This update would lose work:")
        + "".join(f"\n  - {reason}" for reason in reasons)
        + "\nDrain it and deploy again. To keep a renamed component's queues, give it "
        "opts=pulumi.ResourceOptions(aliases=[pulumi.Alias(name=…)]). To delete the work, list "
        f"these in the config fanfold:discard: {', '.join(names)}."
    )


# This runs on import, so that removing the last component of a program is checked too.
watch_program()
