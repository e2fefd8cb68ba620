"""What can happen in one namespace, step by step, with each step checked against the oracle.

A world carries the steps out: `memory.Memory` on the product's decisions, or the soak's on a real API server.
The namespace has a chart, with one claim and a generated password, and a StatefulSet of up to two members.
"""

import itertools
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tests.lineage.oracle import ABSENT, EMPTY, WAITS, Oracle, Terms, Went, Wish

NAMES = {"data": "store", "store": "data"}  # The chart's claim, and what it is renamed to.
MEMBERS = ("data-db-0", "data-db-1")
COPIES = ("look", "elsewhere/look")
KEEP_FOR = {"guard": 156, "renamed": 84}  # In hours, by the guard's name.
STEPS = {}


class Seen(NamedTuple):
    uid: str
    waits: bool
    data: str | None


class Step(NamedTuple):
    weight: int
    when: Callable


def step(weight, when=lambda story: True):
    def register(method):
        STEPS[method.__name__] = Step(weight, when)
        return method

    return register


def _has_app(story):
    return story.has_app


def _app_runs(story):
    return story.has_app and story.oracle.live[story.git.name].data is not None


def _has_saves(story):
    return any(map(story.oracle.is_kept, story.oracle.saves))


class Story:
    def __init__(self, world, choose):
        self.world, self.choose, self.oracle = world, choose, Oracle()
        self.git, self.has_app, self.password = Wish("data"), False, None
        self.member_size, self.guard, self.has_moved = 1, "guard", False
        self.history, self.counts, self._numbers = [], Counter(), itertools.count(1)
        self._told = {}  # By password: in which tenancy it was made.

    def begin(self):
        self.edit_guard()
        if self.choose([True, True, False]):
            self.revert()
        else:
            self.scale_up()
        self.check()

    def take_any(self, random):
        """Draws again until the step is possible, which is quicker than asking every step."""
        while not STEPS[
            name := random.choices(list(STEPS), [each.weight for each in STEPS.values()])[0]
        ].when(self):
            pass
        self.take(name)

    def take(self, name):
        self.history.append(name)
        self.counts[name] += 1
        getattr(self, name)()
        self.check()

    def _pick(self, options):
        choice = self.choose(list(options))
        self.history.append(f"  {getattr(choice, 'uid', choice)}")
        return choice

    # The invariants

    def check(self):
        self._fill_waiting()
        self.world.eventually(self._no_claim_has_wrong_data)
        self.world.eventually(self._every_promised_save_is_there)
        if _app_runs(self) and self.oracle.guards:
            self.world.await_copy(self.oracle.live[self.git.name])

    def _no_claim_has_wrong_data(self):
        for name in (*NAMES, *MEMBERS, *COPIES):
            claim, seen = self.oracle.live.get(name), self.world.look(name)
            assert seen == (claim and Seen(claim.uid, claim.data is None, claim.data)), (
                f"P10: {seen}, not {claim}"
            )
        if _app_runs(self):
            assert self.world.password() == self.password, (
                "P10: a running application's password was replaced"
            )

    def _every_promised_save_is_there(self):
        for save in self.oracle.promised():
            self.world.require_saved(save)

    def restore_every_save(self):
        """Ends a story. It restores each promised save as a copy, and compares the bytes."""
        self.history.append("restore_every_save")
        for index, save in enumerate(self.oracle.promised()):
            self.world.restore(f"pvc/{save.wish.name}", into=(into := f"elsewhere/end-{index}"), uid=save.uid)
            self._outcome(into, {save})
            self.counts["saves restored in the end"] += 1

    def _outcome(self, name, allowed):
        """Returns which of the allowed outcomes the claim has, and fails if it has none."""

        def find():
            seen = self.world.look(name)
            found = ABSENT if seen is None else WAITS if seen.waits else seen.data or EMPTY
            outcome = next((each for each in allowed if getattr(each, "data", each) == found), None)
            assert outcome, f"P10: {name} has {found}, and should have one of {allowed}"
            return seen, outcome

        return self.world.eventually(find)

    def _fill_waiting(self):
        for claim in [each for each in self.oracle.live.values() if each.data is None]:
            allowed = self.oracle.allowed(claim.wish, is_waiting=True)
            if WAITS in allowed and (saves := allowed - {WAITS, EMPTY}):
                self.world.give_time_to_fill(claim, saves)
            _, outcome = self._outcome(claim.wish.name, allowed)
            if outcome is not WAITS:
                self._filled(claim, outcome)

    def _created(self, wish):
        seen, outcome = self._outcome(wish.name, self.oracle.allowed(wish))
        claim = self.oracle.created(wish, seen.uid)
        self.counts[f"new claims with {(getattr(outcome, 'went', None) and 'their save') or outcome}"] += 1
        if outcome is not WAITS:
            self._filled(claim, outcome)

    def _filled(self, claim, save, *, is_copy=False):
        """New bytes are written at once, so that no two claims ever have the same."""
        self.oracle.filled(claim, save, is_copy=is_copy)
        if save is not EMPTY:  # Its Secrets come with it, so they are this namespace's now.
            self._told = dict.fromkeys(self._told, self.oracle.tenancy)
        self._write(claim)
        if self.has_app and claim.wish.name == self.git.name:
            self._start_app(claim)
        elif save is not EMPTY and _app_runs(self) and not self.oracle.guards:
            # Without a guard, nobody knows that the application's data needs the Secret as it is.
            self.password = self.oracle.live[self.git.name].password = self.world.password()

    def _start_app(self, claim):
        """An application that has run may keep its password. A new one must get the one that fits."""

        def find():
            found = self.world.password()
            if claim.password:
                assert found in (claim.password, self.password), f"P10: {found} does not fit {claim}"
            elif not any(terms.trusts_name for terms in self.oracle.guards.values()):
                assert self._told[found] == self.oracle.tenancy, f"P8: {found} is an earlier namespace's"
            return found

        self.password = claim.password = self.world.eventually(find)
        self._told[self.password], claim.unused_since = self.oracle.tenancy, None

    def _write(self, claim):
        claim.data = f"bytes-{next(self._numbers)}"
        self.world.write(claim.wish.name, claim.data)

    def _new_password(self):
        password = f"password-{next(self._numbers)}"
        self._told[password] = self.oracle.tenancy
        return password

    def _deleted(self, name, went):
        self.counts["deletions"] += 1
        self.oracle.deleted(name, went)

    def _delete(self, name):
        self.world.delete_claim(name)
        self._deleted(name, Went.ALONE)

    def _create(self, wish):
        if wish.name not in self.oracle.live:
            self.world.create_claim(wish)
            self._created(wish)
        elif (claim := self.oracle.live[wish.name]).data:
            self._start_app(claim)

    # The chart

    @step(1, lambda story: any(claim.data for claim in story.oracle.live.values()))
    def write(self):
        self._write(self._pick(claim for claim in self.oracle.live.values() if claim.data))

    @step(8, _has_app)
    def prune(self):
        self.world.remove_app()
        self.has_app = False
        self._delete(self.git.name)

    @step(20, lambda story: not story.has_app)
    def revert(self):
        """Installs the chart, whose Secret has a new password. Its claim may have been edited meanwhile."""
        edit = self._pick([None] * 5 + ["none", "grown", "plain"]) if self.oracle.saves else None
        if edit and self.git.name not in self.oracle.live:
            size = self.git.size + (edit == "grown")
            annotation = {"none": "none", "plain": None}.get(edit, self.git.restore_from)
            self.git = self.git._replace(size=size, restore_from=annotation)
        self.has_app, self.password = True, None
        self.world.apply_secret(self._new_password())
        self.world.apply_app(self.git.name)
        self._create(self.git)

    @step(4, lambda story: _app_runs(story) and NAMES[story.git.name] not in story.oracle.live)
    def rename(self):
        """The second rename is the revert of the first. A sync tool creates first, or prunes first."""
        old = self.git.name
        self.git = self.git._replace(name=NAMES[old], restore_from=old if old == "data" else None)
        prunes_first = self._pick([False, True])
        if prunes_first:
            self._delete(old)
        self.world.apply_app(self.git.name)
        self._create(self.git)
        if not prunes_first:
            self._delete(old)

    @step(2, _app_runs)
    def rotate_secret(self):
        self.password = self.oracle.live[self.git.name].password = self._new_password()
        self.world.rotate(self.password, by_recreating=self._pick([False, True]))

    @step(2, lambda story: any(map(story.may_dismiss, NAMES)))
    def start_empty(self):
        name = self._pick(filter(self.may_dismiss, NAMES))
        self.world.start_empty(name)
        self.oracle.link(name).went = Went.DISMISSED

    def may_dismiss(self, name):
        link = self.oracle.link(name)
        return link and name not in self.oracle.live and link.tenancy == self.oracle.tenancy

    @step(2, lambda story: _app_runs(story))
    def back_up(self):
        """A tool copies the claim, reads the copy and deletes it, under the same name each time."""
        name = self._pick(["backup", *(name for name in NAMES if name not in self.oracle.live)])
        is_scratch = self._pick([False, True])
        source = self.oracle.live[self.git.name].data if self._pick([True, not is_scratch]) else None
        self._use_temporary(Wish(name, self.git.size, is_scratch=is_scratch, fresh_source=source))

    @step(1, _has_app)
    def use_scratch_claim(self):
        """A tool's temporary claim has the name of one that has just been pruned."""
        self.prune()
        self._use_temporary(Wish(self.git.name, self.git.size, is_scratch=True))

    def _use_temporary(self, wish):
        self.world.create_claim(wish, snapshot_of=self.git.name if wish.fresh_source else None)
        seen, _ = self._outcome(wish.name, {wish.fresh_source or EMPTY})
        claim = self.oracle.created(wish, seen.uid)
        self.oracle.filled(claim, EMPTY)
        self._write(claim)
        self._delete(wish.name)

    # The StatefulSet, whose claims go with it and with a scale-down

    @step(5, lambda story: story.oracle.replicas < 2)
    def scale_up(self):
        for replicas in range(self.oracle.replicas + 1, 3):
            self.oracle.replicas, name = replicas, MEMBERS[replicas - 1]
            self.world.scale(replicas, self.member_size)
            if name not in self.oracle.live:
                self._created(Wish(name, self.member_size, is_member=True))

    @step(4, lambda story: story.oracle.replicas == 2)
    def scale_down(self):
        self.oracle.replicas = self._pick([1, 1, 0])
        self.world.scale(self.oracle.replicas, self.member_size)
        for name in MEMBERS[self.oracle.replicas :]:
            self._deleted(name, Went.SCALED_AWAY if self.oracle.replicas else Went.WITH_OWNER)

    @step(3, lambda story: story.oracle.replicas == 2)
    def reset_member(self):
        name = self._pick(MEMBERS)
        self.world.reset_member(name)
        self._deleted(name, Went.ALONE)
        self._created(Wish(name, self.member_size, is_member=True))

    @step(3, lambda story: story.oracle.replicas == 2)
    def remove_set(self):
        self.world.remove_set()
        for name in MEMBERS:
            self._deleted(name, Went.WITH_OWNER)
        self.oracle.replicas = 0
        self.member_size += self._pick([0, 0, 1])

    @step(3, lambda story: story.oracle.replicas == 2)
    def grow_set(self):
        """The set is made again with larger claims, after one member has been restored as it was."""
        self.remove_set()
        self.member_size += 1
        self._restore(MEMBERS[0], self.oracle.named(MEMBERS[0]))
        self.scale_up()

    # The guard

    @step(3)
    def edit_guard(self):
        gate = self._pick(["retain", "retain", "snapshot", "both"])
        comes_back, trusts_name = (
            self._pick([None, None, None, True, False]),
            self._pick([False, False, True]),
        )
        terms = Terms(KEEP_FOR[self.guard], gate != "retain", comes_back, trusts_name)
        self.world.set_guard(self.guard, terms, keeps_volume=gate != "snapshot")
        self.oracle.set_guard(self.guard, terms)

    @step(10, lambda story: not story.oracle.guards)
    def guard_again(self):
        self.edit_guard()

    @step(2, lambda story: story.oracle.guards)
    def rename_guard(self):
        self.delete_guard()
        (self.guard,) = KEEP_FOR.keys() - {self.guard}
        self.edit_guard()

    @step(1, lambda story: story.has_app and story.oracle.guards)
    def lose_gate_in_merge(self):
        """One commit drops the guard's gate and the chart. The next mends the guard."""
        terms = self.oracle.guards[self.guard]
        self.world.drop_gate(self.guard, terms)
        self.prune()
        self.world.set_guard(self.guard, terms)

    @step(2, lambda story: story.oracle.guards)
    def disable_guard(self):
        self.world.set_guard(self.guard, self.oracle.guards[self.guard], mode="Disabled")
        self.oracle.disable_guard(self.guard)

    @step(2, lambda story: story.oracle.guards)
    def delete_guard(self):
        self.world.delete_guard(self.guard)
        self.oracle.delete_guard(self.guard)

    # The namespace, the cluster and time

    @step(3)
    def recreate_namespace(self):
        """Nothing but a trusting guard, or an admin's command, tells the same team from another."""
        is_ci_run = self._pick([False, False, True])
        self.world.recreate_namespace(by_service_account=is_ci_run)
        for name in [name for name in self.oracle.live if "/" not in name]:
            self._deleted(name, Went.WITH_CI_RUN if is_ci_run else Went.WITH_OWNER)
        self.oracle.tenancy += 1
        self.has_app, self.oracle.replicas = False, 0

    @step(4, lambda story: story.world.has_a_clock and not story.has_moved)
    def wait(self):
        hours = self._pick([48, 96])
        self.world.wait(hours)
        self.oracle.now += hours

    @step(1)
    def restart_operator(self):
        self.world.restart_operator()

    @step(1, lambda story: _has_saves(story) and not story.has_moved)
    def export_and_import(self):
        if self.world.export_and_import():
            self.oracle.moved_to_another_cluster()
            self.has_app, self.oracle.replicas, self.has_moved = False, 0, True

    # Commands

    def _kept(self):
        return filter(self.oracle.is_kept, self.oracle.saves)

    def _is_free(self, name):
        return name not in self.oracle.live

    def _waits_for(self, name, saves):
        claim = self.oracle.live.get(name)
        fitting = (self.oracle.fits(claim.wish, save) for save in saves if save is not ABSENT)
        return claim is not None and claim.data is None and all(fitting)

    def _restore(self, name, allowed, into=None, **flags):
        self.world.restore(f"pvc/{name}", into=into, **flags)
        self._restored(into or name, allowed, is_copy=into is not None)

    def _restored(self, name, allowed, *, is_copy=False):
        if claim := self.oracle.live.get(name):
            allowed = {WAITS if each is ABSENT else each for each in allowed}
        seen, save = self._outcome(name, allowed)
        if save not in (ABSENT, WAITS):
            self.counts["restores"] += 1
            wish = save.wish._replace(name=name, fresh_source=None, is_member=name in MEMBERS)
            is_copy = not claim and (is_copy or save.wish.name != name)
            self._filled(claim or self.oracle.created(wish, seen.uid), save, is_copy=is_copy)

    @step(4, lambda story: story.restorable())
    def restore(self):
        name = self._pick(self.restorable())
        self._restore(name, self.oracle.named(name))

    def restorable(self):
        names = dict.fromkeys(save.wish.name for save in self._kept() if save.wish.name in (*NAMES, *MEMBERS))
        return [
            name for name in names if self._is_free(name) or self._waits_for(name, self.oracle.named(name))
        ]

    @step(3, lambda story: story.oracle.promised())
    def restore_by_uid(self):
        """Restores any promised save: in place if its name is free, or as a copy here or elsewhere."""
        save = self._pick(self.oracle.promised())
        is_in_place = save.wish.name in (*NAMES, *MEMBERS) and self._is_free(save.wish.name)
        into = self._pick([None] * 2 * is_in_place + list(COPIES))
        if into in self.oracle.live:
            self._delete(into)
        if into != save.wish.name and self.oracle.holder(save) is save:
            self._restore(save.wish.name, {save}, into, uid=save.uid)

    @step(1, lambda story: any(story.oracle.now < save.snapshot_until for save in story.oracle.promised()))
    def restore_as_snapshot(self):
        save = self._pick(save for save in self.oracle.promised() if self.oracle.now < save.snapshot_until)
        data = self.world.read_as_snapshot(save)
        assert data == save.data, f"P3: the snapshot of {save} has {data}"

    @step(4, lambda story: story.unused_claims())
    def delete_unused_claim(self):
        self._delete(self._pick(self.unused_claims()))

    def unused_claims(self):
        used = (self.git.name,) * self.has_app + MEMBERS
        return [name for name in self.oracle.live if name not in used]

    @step(4, lambda story: _app_runs(story) and story.oracle.guards and story.earlier_saves())
    def replace(self):
        """Goes back to an earlier save under the same name."""
        save, name = self._pick(self.earlier_saves()), self.git.name
        self.world.restore(f"pvc/{name}", uid=save.uid, replace=True)
        self._deleted(name, Went.SET_ASIDE)
        self._restored(name, {save})

    def earlier_saves(self):
        return [
            save for save in self.oracle.promised() if save.wish.name == self.git.name and not save.lent_to
        ]

    @step(1, lambda story: _app_runs(story) and story.oracle.guards)
    def interrupt_replace(self):
        """The command has deleted the claim when it is cut off, and the sync tool makes the claim again."""
        self.world.delete_claim(self.git.name, set_aside=True)
        self._deleted(self.git.name, Went.SET_ASIDE)
        self._create(self.git)

    @step(3, _has_saves)
    def restore_in_bulk(self):
        """Without --replace, it leaves every claim alone that has data."""
        flags = {"since": self._pick([False, True]), "trusts_name": self._pick([False, True])}
        expected = {name: self.oracle.in_bulk(name, **flags) for name in (*NAMES, *MEMBERS, "look", "backup")}
        for name, allowed in expected.items():
            if not self._is_free(name) and not self._waits_for(name, allowed):
                allowed.add(ABSENT)
            if any(save is not ABSENT and save.wish.name != name for save in allowed):
                return  # Two names may lead to one only copy, and either may get it.
        self.world.restore("ns", **flags)
        for name, allowed in expected.items():
            if self._is_free(name) or self.oracle.live[name].data is None:
                self._restored(name, allowed)
        if not self._is_free("backup"):
            self._delete("backup")

    @step(2, _has_saves)
    def purge(self):
        save = self._pick(self._kept())
        self.world.purge(save.wish.name, save.uid)
        save.is_purged = True


def tell(world, random, steps):
    """Takes that many random steps. A failure says which they were."""
    story = Story(world, random.choice)
    try:
        story.begin()
        for _ in range(steps):
            story.take_any(random)
    except Exception as error:
        error.add_note("\n".join(story.history))
        raise
    return story
