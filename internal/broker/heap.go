package broker

// An indexedHeap is a min-heap for container/heap whose items know their index, so that any of them can be removed.
type indexedHeap[T interface {
	Before(T) bool
	HeapIndex() *int
}] []T

func (h indexedHeap[T]) Len() int           { return len(h) }
func (h indexedHeap[T]) Less(i, j int) bool { return h[i].Before(h[j]) }

func (h indexedHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	*h[i].HeapIndex(), *h[j].HeapIndex() = i, j
}

func (h *indexedHeap[T]) Push(item any) {
	*item.(T).HeapIndex() = len(*h)
	*h = append(*h, item.(T))
}

func (h *indexedHeap[T]) Pop() any {
	last := len(*h) - 1
	item := (*h)[last]
	clear((*h)[last:])
	*h = (*h)[:last]
	return item
}
