package metrics

import "github.com/spoormq/spoor/internal/resource/memory"

func writeMemory(out samples, budget *memory.Budget) {
	for _, p := range memory.Parts() {
		out.gauge("spoor_memory_budget_bytes", "The memory that a part of the broker may use.", float64(budget.Size(p)), "part", p.String())
		out.gauge("spoor_memory_used_bytes", "The memory that it counts as in use.", float64(budget.Used(p)), "part", p.String())
	}
}
