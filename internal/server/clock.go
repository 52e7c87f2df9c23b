package server

import "time"

// skew is added to the wall clock. Only a build with the tag fakeclock sets it.
var skew func() time.Duration
