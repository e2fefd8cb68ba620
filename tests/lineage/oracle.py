"""Says which bytes and which password each claim should have, and which saves have been promised.

It imports nothing from the product, and is told only what people do. One oracle follows one namespace name,
through every team that has had it. Where the manual leaves a choice, it returns each outcome that is right.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

LINGERS = 24  # All times are in hours.
EMPTY, WAITS, ABSENT = "no saved data", "Pending", "no claim"


class Went(Enum):
    ALONE = "on its own"
    WITH_OWNER = "with its workload or namespace, or by a scale to zero"
    SCALED_AWAY = "by a scale-down, while other members stayed"
    WITH_CI_RUN = "with a namespace that a ServiceAccount deleted and that no sync tool tracks"
    SET_ASIDE = "by restore --replace"
    DISMISSED = "with delete --start-empty"


class Terms(NamedTuple):
    keep_for: int
    snapshots: bool = False  # Otherwise the volume is the only copy.
    comes_back: bool | None = None
    trusts_name: bool = False


class Wish(NamedTuple):
    """What a new claim's manifest says."""

    name: str  # With a slash, it is in another namespace, which has no guard.
    size: int = 1
    is_member: bool = False
    is_scratch: bool = False
    restore_from: str | None = None
    fresh_source: str | None = None  # The bytes of a snapshot that it names, which has just been taken.


@dataclass(eq=False)
class Claim:
    """One claim, from its creation to the end of its save."""

    wish: Wish
    tenancy: int  # Counts the namespaces that have had the name.
    uid: str = ""
    data: str | None = None  # None while it waits.
    password: str | None = None
    guards: dict = field(
        default_factory=dict, repr=False
    )  # By name: its terms, and when they stop lingering.
    restored_from: "Claim | None" = field(default=None, repr=False)  # Until a guard takes it over.
    unused_since: "Claim | None" = field(default=None, repr=False)  # Its save, until a workload uses it.
    next: "Claim | None" = field(default=None, repr=False)  # It carries the data on.
    lent_to: "Claim | None" = field(default=None, repr=False)  # It got the only copy.
    went: Went | None = None
    terms: Terms | None = None  # Of its save.
    until: float = 0  # Its record is kept, and its data unless that is purged.
    snapshot_until: float = 0
    is_purged: bool = False
    was_set_aside: bool = False
    was_trusted: bool = False  # Whether its namespace inherited the save that it got.


class Oracle:
    def __init__(self):
        self.now, self.tenancy, self.replicas = 0, 0, 0
        self.guards, self.live, self.last, self.saves = {}, {}, {}, []

    # What people do

    def set_guard(self, name, terms):
        self.guards[name] = terms
        for claim in self.live.values():
            self._guard(claim)

    def disable_guard(self, name):
        self.guards.pop(name, None)
        for claim in self.live.values():
            claim.guards.pop(name, None)

    def delete_guard(self, name):
        if terms := self.guards.pop(name, None):
            for claim in self.live.values():
                if name in claim.guards:
                    claim.guards[name] = terms, self.now + LINGERS

    def _guard(self, claim):
        if claim.wish.is_scratch or "/" in claim.wish.name or not self.guards:
            return
        claim.guards |= {name: (terms, float("inf")) for name, terms in self.guards.items()}
        if claim.restored_from and claim.restored_from.lent_to is not claim:
            claim.restored_from = None

    def created(self, wish, uid):
        claim = self.live[wish.name] = Claim(wish, self.tenancy, uid)
        self._guard(claim)
        return claim

    def filled(self, claim, save, *, is_copy=False):
        """The claim has bound, with that save or without any."""
        before = self.last.get(claim.wish.name)
        if before and before.went is Went.SET_ASIDE and not before.next:
            before.next = claim
        self.last[claim.wish.name] = claim
        if save is EMPTY:
            return
        claim.restored_from = claim.unused_since = save
        claim.was_trusted = self.is_inherited(save)
        claim.password = None if is_copy else save.password
        if save.snapshot_until < save.until and not save.lent_to and claim.wish.size <= save.wish.size:
            save.lent_to = claim
            claim.wish = claim.wish._replace(size=save.wish.size)
        if not is_copy:
            save.next = claim
        self._guard(claim)

    def deleted(self, name, went):
        """Returns the claim if it is to be saved."""
        claim = self.live.pop(name)
        claim.went, claim.was_set_aside = went, went is Went.SET_ASIDE
        of_guards = [terms for terms, until in claim.guards.values() if self.now < until]
        source = claim.restored_from
        inherited = [source.terms._replace(snapshots=False)] if source and self.is_kept(source) else []
        if claim.data is None or not (every := of_guards + inherited):
            return None
        if not of_guards and not source.password:  # Its save kept no Secret, and those are its terms.
            claim.password = None
        earlier = claim.unused_since  # Nothing but that save ties a Secret to a claim without a workload.
        if earlier and not (self.is_kept(earlier) and (self.is_inherited(earlier) or not claim.was_trusted)):
            claim.password = None
        settings = {terms.comes_back for terms in of_guards or inherited}
        setting = True if True in settings else False if settings == {False} else None
        claim.terms = Terms(max(terms.keep_for for terms in every), comes_back=setting)
        claim.until = self.now + claim.terms.keep_for
        claim.snapshot_until = self.now + max(
            (terms.keep_for for terms in every if terms.snapshots), default=0
        )
        self.saves.append(claim)
        return claim

    def moved_to_another_cluster(self):
        """Only saved data travels. Secrets are not in an export."""
        for claim in self.live.values():
            claim.went = Went.ALONE
        self.live, self.tenancy = {}, self.tenancy + 1
        for save in self.saves:
            save.password = None
            if self.holder(save) is not save:
                save.until = 0

    # What has been promised

    def is_kept(self, save):
        return self.now < save.until and not save.is_purged

    def holder(self, save):
        """Returns who has a save's data: itself, or the claim that got its only copy, live or saved."""
        if save.is_purged:
            return None
        while save.went and self.now < save.until:
            if not save.is_purged and (not save.lent_to or self.now < save.snapshot_until):
                return save
            if not save.lent_to or (save.is_purged and not save.lent_to.went):
                return None  # A purge of the last save of that data ends it, whoever has the volume.
            save = save.lent_to
        return None if save.went else save

    def promised(self):
        return [save for save in self.saves if self.holder(save) is save]

    def is_inherited(self, save):
        return save.tenancy == self.tenancy or any(terms.trusts_name for terms in self.guards.values())

    def fits(self, wish, save):
        return wish.size <= save.wish.size or self.now < save.snapshot_until

    @staticmethod
    def head(claim):
        while claim.next:
            claim = claim.next
        return claim

    def link(self, name):
        """Returns the last claim that held data under this name, while its record is kept."""
        last = self.last.get(name)
        return last if last and last.went and self.now < last.until else None

    # What a claim gets

    def allowed(self, wish, *, is_waiting=False):
        """Returns the saves that a claim may start with, or EMPTY, or WAITS."""
        last, link = self.last.get(wish.name), self.link(wish.name)
        if wish.is_scratch or wish.fresh_source:
            return {EMPTY}
        is_spent = last is not None and last.wish.restore_from == wish.restore_from
        outcomes = set()
        if wish.restore_from and not (is_spent and link):
            outcomes |= self._as_annotated(wish)
        elif not link:
            outcomes.add(EMPTY)
        else:
            outcomes |= {self._by_name(wish, link, each) for each in self._settings(wish, link, is_waiting)}
        if wish.restore_from and not link and any(save.wish.name == wish.name for save in self.saves):
            outcomes.add(EMPTY)  # Only records remember that a value is spent.
        if EMPTY in outcomes and (is_waiting or wish.restore_from not in (None, "none")):
            outcomes.add(WAITS)
        return outcomes

    def _settings(self, wish, link, is_waiting):
        """The guards may have been edited since. A claim that has asked for data may count as `true`."""
        settings = {link.terms.comes_back, *(terms.comes_back for terms in self.guards.values())}
        return settings | {True} if is_waiting or wish.restore_from not in (None, "none") else settings

    def _as_annotated(self, wish):
        if wish.restore_from == "none":
            return {EMPTY}
        link = self.link(wish.restore_from)
        if link is None or wish.restore_from in self.live or not self.is_inherited(link):
            return {WAITS}
        outcome = self._newest(wish, link)
        return {WAITS if outcome is EMPTY else outcome}

    def _by_name(self, wish, link, setting):
        if link.went is Went.SET_ASIDE:
            return EMPTY if self._newest(wish, link) is EMPTY else WAITS
        if not comes_back(link, setting):
            return EMPTY
        if self.is_inherited(link):
            return self._newest(wish, link)
        return EMPTY if self._newest(wish._replace(is_member=False), link) is EMPTY else WAITS

    def _newest(self, wish, link):
        head = self.head(link)
        holder = self.holder(head)
        if holder is None or (head is not link and head.went is Went.DISMISSED):
            return EMPTY
        if not holder.went or not self.is_inherited(head):
            return WAITS
        if self.fits(wish, holder):
            return holder
        running = [name for name, claim in self.live.items() if claim.wish.is_member and claim.data]
        can_be_rebuilt = any(name != wish.name and int(name[-1]) < self.replicas for name in running)
        return EMPTY if wish.is_member and can_be_rebuilt else WAITS

    # What a command restores

    def named(self, name):
        """Returns what `restore pvc/NAME` may bring: the head, if the name has it. Otherwise it may fail."""
        link = self.link(name)
        if link and not link.next and not link.was_set_aside and self.holder(link) is link:
            return {link}
        holders = (self.holder(save) for save in self.saves if save.wish.name == name)
        return {ABSENT, *(holder for holder in holders if holder and holder.went)}

    def in_bulk(self, name, *, since, trusts_name):
        """Returns what `restore ns/NAME` may bring: never older data of a lineage, nor another team's."""
        heads = {
            save: holder
            for save in self.saves
            if save.wish.name == name and not save.next and comes_back(save, True)
            if (holder := self.holder(save)) and holder.went and (trusts_name or self.is_inherited(save))
        }
        link = self.link(name)
        if link in heads and not since:
            return {heads[link]}
        return {*heads.values(), *([] if link in heads and len(self._links(name)) == 1 else [ABSENT])}

    def _links(self, name):
        return [save for save in self.saves if save.wish.name == name]


def comes_back(save, setting):
    """This is the manual's table, from its fourth row on."""
    if setting is False or save.went in (Went.SCALED_AWAY, Went.DISMISSED, Went.SET_ASIDE):
        return False
    if save.went is Went.WITH_CI_RUN or (save.wish.is_member and save.went is Went.ALONE):
        return bool(setting)
    return True
