package group_test

import (
	"fmt"
	"log"

	"github.com/furrow/furrow/group"
)

func ExampleAssignor() {
	var members []group.MemberInfo
	for _, id := range []string{"a", "b", "c", "d"} {
		members = append(members, group.MemberInfo{ID: id, Topics: []string{"orders"}})
	}
	for _, assignor := range []group.Assignor{group.Range(), group.EvenRange(), group.RoundRobin()} {
		assignment, err := assignor.Assign(members, map[string]int{"orders": 5})
		if err != nil {
			log.Fatal(err)
		}
		shares := make([][]int, len(members))
		for i, m := range members {
			for _, p := range assignment[m.ID] {
				shares[i] = append(shares[i], p.Partition)
			}
		}
		fmt.Println(assignor.Name(), shares)
	}
	// Output:
	// furrow-range [[0 1] [2 3] [4] []]
	// range [[0 1] [2] [3] [4]]
	// roundrobin [[0 4] [1] [2] [3]]
}
