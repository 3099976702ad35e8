package demo

import (
	"math"
	"math/rand/v2"
	"time"
)

// The generated users sign up at a steady rate, and get dense IDs in that order.
const (
	Users = 140_000
	Days  = 70
)

// Regions are where the generated users can be.
var Regions = []string{"eu", "us", "asia"}

// Date spells a day. Day 0 is a Monday.
func Date(day int) string {
	return time.Date(2026, time.August, 3+day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly)
}

// chance is a number in [0, 1) that depends only on its arguments.
func chance(user, topic int) float64 {
	source := rand.NewPCG(uint64(user), uint64(topic))
	source.Uint64()
	return float64(source.Uint64()>>11) / (1 << 53)
}

// SignupDay is the day on which a user first came.
func SignupDay(user int) int { return user / (Users / Days) }

// Active says whether a user came on a day. Users drift away, and later
// cohorts more slowly.
func Active(user, day int) bool {
	age := day - SignupDay(user)
	if age <= 0 {
		return age == 0
	}
	loyalty := 2 + float64(SignupDay(user))/20
	return chance(user, day) < 0.45 && chance(user, -1) < math.Pow(loyalty/(loyalty+float64(age)), 0.7)
}

// Region is where a user is on a day: at home, or one time in ten anywhere.
func Region(user, day int) string {
	topic := -2
	if chance(user, Days+day) < 0.1 {
		topic = 2*Days + day
	}
	return Regions[int(chance(user, topic)*float64(len(Regions)))]
}

// Bitmap is what a SETBIT for each of the users would leave. Loading history
// with one SET is far quicker.
func Bitmap(member func(user int) bool) []byte {
	bitmap := make([]byte, Users/8)
	for user := range Users {
		if member(user) {
			bitmap[user/8] |= 0x80 >> (user % 8)
		}
	}
	return bitmap
}
