package group

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/furrow/furrow/fault"
)

// Assignment gives the partitions of each member, by its id.
type Assignment map[string][]Partition

// Assignor shares partitions out among a group's members.
type Assignor interface {
	// Name stands for the rule. All members of a group must use the same.
	Name() string
	// Assign must give every partition to exactly one member that subscribes to
	// its topic. The members are sorted by id, and partitions has the count of
	// each topic that exists and has a subscriber. It must not call the broker.
	Assign(members []Member, partitions map[string]int) (Assignment, error)
}

// Assign runs an Assignor as a group does, and checks its result: a partition
// with two owners or none gives [fault.ErrInvalid].
func Assign(a Assignor, members []Member, partitions map[string]int) (result Assignment, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: it panicked: %v", fault.ErrInvalid, cause)
		}
		if err != nil {
			result, err = nil, fmt.Errorf("assignor %q: %w", a.Name(), err)
		}
	}()
	// The Assignor gets copies, so that it cannot change what it is checked against.
	given, wanted := sortedByID(members), map[string]int{}
	for i, m := range given {
		given[i].Topics, given[i].Partitions = slices.Clone(m.Topics), slices.Clone(m.Partitions)
		for _, name := range m.Topics {
			if count, exists := partitions[name]; exists {
				wanted[name] = count
			}
		}
	}
	if result, err = a.Assign(given, maps.Clone(wanted)); err != nil {
		return nil, err
	}
	if flaw := result.flaw(members, wanted); flaw != "" {
		return nil, fmt.Errorf("%w: it gave %s", fault.ErrInvalid, flaw)
	}
	return result, nil
}

// flaw says what is wrong with the assignment, if anything.
func (a Assignment) flaw(members []Member, partitions map[string]int) string {
	type subscription struct{ id, topic string }
	subscribed := map[subscription]bool{}
	for _, m := range members {
		for _, name := range m.Topics {
			subscribed[subscription{m.ID, name}] = true
		}
	}
	owners := map[Partition]string{}
	for _, id := range slices.Sorted(maps.Keys(a)) {
		for _, p := range a[id] {
			switch other, taken := owners[p]; {
			case p.Partition < 0 || p.Partition >= partitions[p.Topic]:
				return fmt.Sprintf("%v, which does not exist, to %q", p, id)
			case !subscribed[subscription{id, p.Topic}]:
				return fmt.Sprintf("%v to %q, which is no member that subscribes to it", p, id)
			case taken:
				return fmt.Sprintf("%v to both %q and %q", p, other, id)
			}
			owners[p] = id
		}
	}
	for _, name := range slices.Sorted(maps.Keys(partitions)) {
		for i := range partitions[name] {
			if _, taken := owners[Partition{name, i}]; !taken {
				return fmt.Sprintf("%v to no member", Partition{name, i})
			}
		}
	}
	return ""
}

// Range is the default Assignor. For each topic with P partitions and C
// subscribers, sorted by id, let M = ceil(P/C): subscriber i takes the
// partitions from i*M to (i+1)*M-1, as far as they exist. So 5 over 4 gives
// {0,1} {2,3} {4} {}.
type Range struct{}

// Name returns "furrow-range", since Kafka's clients mean [EvenRange] by "range".
func (Range) Name() string { return "furrow-range" }

// Assign implements [Assignor].
func (Range) Assign(members []Member, partitions map[string]int) (Assignment, error) {
	return assignRuns(members, partitions, func(i, count, subscribers int) int {
		return min(count, i*((count+subscribers-1)/subscribers))
	}), nil
}

// EvenRange is Kafka's range rule. For each topic, every subscriber takes a run
// of P/C partitions, and the first P%C take one more. So 5 over 4 gives
// {0,1} {2} {3} {4}.
type EvenRange struct{}

// Name returns "range", as Kafka's clients call it.
func (EvenRange) Name() string { return "range" }

// Assign implements [Assignor].
func (EvenRange) Assign(members []Member, partitions map[string]int) (Assignment, error) {
	return assignRuns(members, partitions, func(i, count, subscribers int) int {
		return i*(count/subscribers) + min(i, count%subscribers)
	}), nil
}

// assignRuns gives subscriber i of each topic the partitions [first(i), first(i+1)).
func assignRuns(members []Member, partitions map[string]int, first func(i, count, subscribers int) int) Assignment {
	members = sortedByID(members)
	result, subscribers := Assignment{}, subscribersOf(members)
	for _, name := range slices.Sorted(maps.Keys(partitions)) {
		count, takers := partitions[name], subscribers[name]
		for i, taker := range takers {
			id := members[taker].ID
			for p := first(i, count, len(takers)); p < first(i+1, count, len(takers)); p++ {
				result[id] = append(result[id], Partition{name, p})
			}
		}
	}
	return result
}

// RoundRobin is Kafka's rule of that name. It deals the partitions of all topics,
// in order, around the members, passing over those that do not subscribe. It
// spreads many small topics evenly, which the range rules give to one member.
type RoundRobin struct{}

// Name returns "roundrobin", as Kafka's clients call it.
func (RoundRobin) Name() string { return "roundrobin" }

// Assign implements [Assignor].
func (RoundRobin) Assign(members []Member, partitions map[string]int) (Assignment, error) {
	members = sortedByID(members)
	result, subscribers, next := Assignment{}, subscribersOf(members), 0
	for _, name := range slices.Sorted(maps.Keys(partitions)) {
		takers := subscribers[name]
		if len(takers) == 0 {
			continue
		}
		first, _ := slices.BinarySearch(takers, next)
		for p := range partitions[name] {
			taker := takers[(first+p)%len(takers)]
			result[members[taker].ID] = append(result[members[taker].ID], Partition{name, p})
			next = taker + 1
		}
	}
	return result, nil
}

func sortedByID(members []Member) []Member {
	return slices.SortedFunc(slices.Values(members), func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
}

// subscribersOf returns each topic's subscribers, as rising indexes into members.
func subscribersOf(members []Member) map[string][]int {
	subscribers := map[string][]int{}
	for i, m := range members {
		for _, name := range m.Topics {
			if known := subscribers[name]; len(known) == 0 || known[len(known)-1] != i {
				subscribers[name] = append(known, i)
			}
		}
	}
	return subscribers
}
