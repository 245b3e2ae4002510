package batch

import "iter"

// All yields the batches of a run that is already known to be well formed.
func All(data []byte) iter.Seq[Batch] {
	return func(yield func(Batch) bool) {
		for len(data) > 0 {
			b, rest, err := Split(data)
			if err != nil || !yield(b) {
				return
			}
			data = rest
		}
	}
}
