package retention

import (
	"time"

	"github.com/dustin/go-humanize"
)

// Backups, copies and replays may use the space between trimAt and blockAt, and lose it before a publisher would be blocked.
const (
	// Up to leasedUpTo percent of the limit, and for at most maxLeaseWait, retention waits for a lease.
	leasedUpTo   = 80
	maxLeaseWait = 10 * time.Minute
	// Up to pinnedUpTo percent, the files that retention removes stay on disk for a pin.
	pinnedUpTo = 85
)

// waitsForLease reports whether retention must wait for a reader's lease.
func (m *Manager) waitsForLease() bool {
	r := &m.retention
	if !m.log.Leased() {
		r.leasedSince = time.Time{}
		return false
	}
	if r.leasedSince.IsZero() {
		r.leasedSince = time.Now()
	}
	return !m.urgent() && time.Since(r.leasedSince) < maxLeaseWait
}

// urgent reports whether publishers will soon be blocked unless history is removed.
func (m *Manager) urgent() bool {
	disk := m.monitor.read()
	return disk.used > disk.percent(leasedUpTo) || m.monitor.diskAlarm()
}

// checkPinned removes the files that are kept for pins, once their space is needed.
func (m *Manager) checkPinned() error {
	if !m.pinsNeedSpace() {
		return nil
	}
	// The last measurement may count a file that has been pinned since.
	if err := m.measure(); err != nil || !m.pinsNeedSpace() {
		return err
	}
	m.logger.Warn("removing files that a backup or a copy to another node has not read yet, since their space is needed; that reader will begin again",
		"size", humanize.IBytes(uint64(m.log.PinnedBytes())))
	return m.log.RemovePinned()
}

func (m *Manager) pinsNeedSpace() bool {
	pinned := m.log.PinnedBytes()
	if pinned == 0 {
		return false
	}
	r, maxSize := m.monitor.read(), m.limitsInForce().MaxSize
	return maxSize > 0 && r.used+pinned > maxSize/100*pinnedUpTo || r.Free < 2*diskFreeLimit(r.Disk, maxSize)
}
