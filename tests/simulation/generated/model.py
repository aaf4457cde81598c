"""What may come out for one job, given what its handlers and the operator did.

An *outcome* is a value or a `Mishap`. A message can have several, since a handler that runs twice
may drop it once. The model knows nothing of how fanfold works, and each shape adds its own rule.
"""

from itertools import combinations

from simulation.generated.record import Call, Mishap, listed
from simulation.script import require

_ENDS = {Mishap.DROPPED, Mishap.FAILED}


def values(outcomes):
    return sorted(each for each in outcomes if isinstance(each, str))


def then(outcomes, rule):
    """Apply the rule to each value. A mishap passes through."""
    return (outcomes & _ENDS).union(*map(rule, values(outcomes)))


class Model:
    def __init__(self, record, job):
        self.record, self.job = record, job
        self.explained = set()  # the calls and the groups that this job accounts for
        self.unjoined = set()  # the values that have reached a join, and that nothing accounts for
        self.has_rivals = False  # a handler gave two values for a message, and only one need go on

    def versions(self, shape):
        """The shape as it is, and as it has been at any time since the job was sent."""
        formers = (each for each in self.record.former_shapes if each.until >= self.job.first_sent)
        return [shape, *(each.shape for each in formers if each.shape.name == shape.name)]

    def mishaps(self, component):
        return self.job.mishaps[component] & _ENDS

    def call(self, component, function, given):
        """The outcomes of giving a value to a handler."""
        self.explained.add(call := Call(self.job.chain, f"{component}.{function}", given))
        before_refusal = call._replace(chain=self.job.former_chains.get(component))
        outcomes = self.record.calls.get(call, self.record.calls.get(before_refusal, set()))
        self.has_rivals |= len(values(outcomes)) > 1
        return outcomes | self.mishaps(component)

    def following(self, earlier, outcomes_of_what_follows):
        """What was dropped `earlier`, before a flow or a list's items began, reaches no join."""
        explained, unjoined = set(self.explained), set(self.unjoined)
        outcomes = outcomes_of_what_follows()
        has_begun = not self.record.calls.keys().isdisjoint(self.explained - explained)
        if Mishap.DROPPED in earlier and not has_begun:
            self.unjoined = unjoined
        return outcomes

    def items(self, loaded):
        return [f"{loaded}[{index}]" for index in range(self.record.lengths[loaded])]

    def join(self, component, function, items, tolerate=0, partial_after=None):
        """The outcomes of a list's join. `items` holds the outcomes of each item."""
        job, place = self.job, f"{component}.{function}"
        outcomes = self.mishaps(component) | (set().union(*items) & {Mishap.FAILED})
        closed = []
        for (chain, group), at in self.record.groups[place].items():
            is_overdue = partial_after is not None and at >= job.first_sent + partial_after
            is_forced = is_overdue or Mishap.CLOSED in job.mishaps[component]
            may_close = is_forced or (not group.missing and len(group.failed) <= tolerate)
            if chain == job.chain and may_close and _is_made_of(group, items):
                self.explained.add((chain, group))
                closed.append(group)
                outcomes |= self.call(component, function, listed(group.members, chain))
        # A value that comes from an empty group does not say which list it belongs to.
        own = [group for group in closed if group.members and all(map(self._is_own, items))]
        require(len(own) <= job.passes, f"{component} closed twice for {job.name}: {own}")
        joined = {member for group in closed for member in group.members}
        if Mishap.LATE not in job.mishaps[component]:
            for item in items:
                if Mishap.DROPPED not in item and not item & joined:
                    self.unjoined |= {(component, value) for value in values(item)}
        return outcomes

    def gathered(self, component, given, least, most):
        """The outcomes of a value in a keyed reducer: itself, once it is a member of a group."""
        place = f"{component}.handler"
        # An earlier job may have had the same value, if that came from an empty group. It counts
        # for this job only if their id is the same too, which makes this one a duplicate.
        twins = [each for each in self.record.jobs if each.id and each.id == self.job.id]
        began = min(each.first_sent for each in [self.job, *twins])
        groups = self.record.groups[place]
        found = [each for each, at in groups.items() if at >= began and given in each[1].members]
        # A group that closed before this job was sent is for the earlier job to explain.
        for chain, group in (each for each in found if groups[each] >= self.job.first_sent):
            self.explained |= {(chain, group), Call(chain, place, listed(group.members, chain))}
            is_right = least <= len(group.members) <= most
            require(is_right, f"{component} closed with {group.members}")
        times = sum(group.members.count(given) for _, group in found)
        is_once = times <= self.job.sends or self.job.name not in given
        require(is_once, f"{given} joined {component} twice: {found}")
        # A duplicate also ends with its twin, whose group may have been abandoned before it came.
        equal = [] if self.job.name in given else twins
        dropped = {Mishap.DROPPED for each in equal if Mishap.DROPPED in each.mishaps[component]}
        return self.mishaps(component) | dropped | ({given} if found else set())

    def _is_own(self, item):
        return all(self.job.name in value for value in values(item))


def _is_made_of(group, items):
    """Whether its members are outcomes of the items, in order, and each absence has its cause."""
    absent = {*group.failed, *group.missing}
    rest = [index for index in range(len(items)) if index not in absent]
    return (
        group.total == len(items)
        and all(Mishap.FAILED in items[index] for index in group.failed)
        and any(
            all(member in items[i] for member, i in zip(group.members, chosen, strict=True))
            and all(Mishap.DROPPED in items[i] for i in rest if i not in chosen)
            for chosen in combinations(rest, len(group.members))
        )
    )
