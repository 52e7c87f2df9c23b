package process

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// clockTick is the unit of CPU time in /proc, which is the only source for children that have ended.
const clockTick = 10 * time.Millisecond

// CPUTimes is the user and system time of a broker with its descendants, and of this process.
type CPUTimes struct{ Broker, Generator time.Duration }

// ReadCPU adds up the nodes of a cluster. It returns zeros if brokerPID is 0, so that a run needs /proc
// only when it asks for CPU figures.
func ReadCPU(brokerPID int, otherPIDs ...int) (cpu CPUTimes, err error) {
	if brokerPID == 0 {
		return cpu, nil
	}
	for _, pid := range append([]int{brokerPID}, otherPIDs...) {
		tree, err := processTree(pid)
		if err != nil {
			return cpu, err
		}
		for _, p := range tree {
			cpu.Broker += cpuClock(p) + time.Duration(p.CUTime+p.CSTime)*clockTick
		}
	}
	cpu.Generator = ownCPU()
	return cpu, nil
}

func ownCPU() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &t) // it fails only for an unknown clock
	return time.Duration(t.Nano())
}

// cpuClock reads a process's CPU clock, which counts nanoseconds. Its id is what Linux's clock_getcpuclockid returns.
func cpuClock(p procfs.ProcStat) time.Duration {
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^p.PID<<3|2), &t); err != nil { // the process has just ended
		return time.Duration(p.UTime+p.STime) * clockTick
	}
	return time.Duration(t.Nano())
}

// MeasureCPU returns how much ReadCPU's times grow during work.
func MeasureCPU(work func() error, brokerPID int, otherPIDs ...int) (CPUTimes, error) {
	before, err := ReadCPU(brokerPID, otherPIDs...)
	if err != nil {
		return CPUTimes{}, err
	}
	if err := work(); err != nil || brokerPID == 0 {
		return CPUTimes{}, err
	}
	own := ownCPU() // before /proc is read, which takes milliseconds
	after, err := ReadCPU(brokerPID, otherPIDs...)
	return CPUTimes{after.Broker - before.Broker, own - before.Generator}, err
}

// TreeMemory returns the resident bytes of a process and its descendants, and the sum of their peaks.
func TreeMemory(pid int) (resident, peak uint64, err error) {
	tree, err := processTree(pid)
	for _, p := range tree {
		now, most := Memory(p.PID)
		resident, peak = resident+now, peak+most
	}
	return resident, peak, err
}

// Memory returns the resident bytes of one process, or zeros if it has just ended.
func Memory(pid int) (resident, peak uint64) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0
	}
	status, _ := process.NewStatus()
	return status.VmRSS, status.VmHWM
}

// processTree returns a process and its descendants.
func processTree(pid int) ([]procfs.ProcStat, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("measuring a process needs Linux's /proc: %w", err)
	}
	var tree []procfs.ProcStat
	children := map[int][]procfs.ProcStat{}
	for _, p := range all {
		switch stat, err := p.Stat(); {
		case err != nil: // the process has just ended
		case stat.PID == pid:
			tree = append(tree, stat)
		default:
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	if tree == nil {
		return nil, fmt.Errorf("there is no process %d on this machine; give the broker's process id", pid)
	}
	for i := 0; i < len(tree); i++ {
		tree = append(tree, children[tree[i].PID]...)
	}
	return tree, nil
}
