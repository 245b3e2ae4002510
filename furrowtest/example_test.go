package furrowtest_test

import (
	"testing"

	"github.com/furrow/furrow/furrowtest"
	"github.com/furrow/furrow/topic"
)

func ExampleNew() {
	_ = func(t *testing.T) { // a test of yours
		b := furrowtest.New(t)
		if err := b.CreateTopic(t.Context(), "orders", topic.Config{}); err != nil {
			t.Fatal(err)
		}
		// Hand b to the code under test.
	}
}
