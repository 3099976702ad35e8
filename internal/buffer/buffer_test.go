package buffer

import (
	"bytes"
	"math/rand/v2"
	"testing"
)

func TestQueuesKeepTheirBytesInOrder(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	var (
		queues [2]Queue
		models [2][]byte
	)
	for step := range 5000 {
		i := random.IntN(2)
		q, model := &queues[i], &models[i]
		data := make([]byte, random.IntN(1<<random.IntN(18)))
		_, _ = source.Read(data)
		switch random.IntN(10) {
		case 0, 1:
			q.Append(data)
			*model = append(*model, data...)
		case 2:
			q.Attach(data)
			*model = append(*model, data...)
		case 3:
			q.Take(&queues[1-i])
			*model, models[1-i] = append(*model, models[1-i]...), nil
		case 4, 5:
			n := min(len(*model), 2*len(data))
			q.Discard(n)
			*model = (*model)[n:]
		case 6:
			if !bytes.Equal(q.Bytes(), *model) {
				t.Fatalf("step %d: Bytes differs", step)
			}
		case 7:
			if before := len(q.Front()); before < q.Len() && len(q.Join()) <= before {
				t.Fatalf("step %d: Join did not lengthen the front", step)
			}
		case 8:
			q.Reset()
			*model = nil
		case 9:
			q.Release()
			*model = nil
		}
		for i := range queues {
			q := &queues[i]
			got := bytes.Join(q.Pieces(make([][]byte, 0, 1024)), nil)
			if !bytes.Equal(got, models[i]) || q.Len() != len(got) || (len(q.Front()) == 0) != (q.Len() == 0) {
				t.Fatalf("step %d: queue %d has %d bytes and says %d; want %d", step, i, len(got), q.Len(), len(models[i]))
			}
		}
	}
}
