package protocol

import (
	"runtime/debug"
	"testing"
)

// everyRule has, for each rule, a history that fails without it. After a change to the machine the test looks further
// from that seed, and logs where it has found one.
var everyRule = [...]struct {
	name string
	seed uint64
	focus
}{
	ruleAgree:            {"a hold waits for every peer's agreement", 2, focus{}},
	ruleGreet:            {"a node is used only when every peer has answered a greeting", 4162, focus{[]fault{startProxy, pauseNode, loseSubscriptions}, []kind{get, put, exec, transfer}}},
	ruleLearnRunning:     {"a hold that is running comes before all that waits", 146, focus{}},
	ruleWaitForAdmitted:  {"no node opens while an admitted command conflicts with such a hold", 56, focus{[]fault{freezeProxy, pauseNode}, []kind{get, put, staged, transfer}}},
	ruleCutOff:           {"a peer is dropped only when its links are gone", 619, focus{[]fault{loseSubscriptions, freezeProxy, freezeNode, startProxy}, []kind{put, exec, transfer}}},
	ruleFreshList:        {"only a list that is newer than a peer's last message shows it gone", 3, focus{}},
	ruleFence:            {"a hold is void on a node that was joined after its grant", 196, focus{[]fault{freezeProxy}, []kind{put, exec, transfer, bitop}}},
	ruleKillOwnLinks:     {"a proxy kills the links that it has lost", 22, focus{[]fault{breakLink}, []kind{exec}}},
	ruleInherit:          {"a dropped peer's holds stay in force", 26, focus{[]fault{killProxy}, []kind{get, exec}}},
	ruleScan:             {"a node's slots are scanned before it is used", 0, focus{[]fault{killAllProxies}, []kind{get, exec}}},
	rulePrepareFirst:     {"every record is stored before the first write", 11, focus{}},
	ruleApplyInOrder:     {"a slot has one apply in flight", 119, focus{[]fault{fillNode, moveSlot}, []kind{exec}}},
	ruleStopAtOrphans:    {"a transaction does not pass an abandoned one", 3060, focus{[]fault{breakLink, breakLink, moveSlot, failOver}, []kind{exec}}},
	ruleRemoveLast:       {"no record is removed before all are done", 148, focus{[]fault{killProxy}, []kind{exec}}},
	ruleRepeatAlone:      {"a repeatable transaction shares no key", 7, focus{[]fault{killProxy}, []kind{exec, mset}}},
	ruleRepeatOnlyWhole:  {"it is repeated only if all its records are there", 21, focus{[]fault{killProxy}, []kind{get, mset}}},
	ruleApplyOnlyDecided: {"recovery applies only what was decided", 0, focus{[]fault{killProxy}, []kind{exec}}},
	ruleRecoverAlone:     {"one proxy at a time recovers a slot", 21, focus{[]fault{killProxy}, []kind{exec}}},
	ruleRecoverInOrder:   {"recovery keeps the order of transactions", 21, focus{[]fault{killProxy}, []kind{exec}}},
	ruleResume:           {"recovery runs the rest of a decided stage", 0, focus{[]fault{killProxy}, []kind{staged}}},
	ruleSpareLive:        {"recovery leaves the records of open holds alone", 16, focus{}},
	ruleAbandonInOrder:   {"a transaction is abandoned no sooner than those before it", 2177, focus{[]fault{breakLink, pauseNode, lagLink}, []kind{exec}}},
	ruleKeepSources:      {"a hold that writes in one step releases no key early", 29, focus{[]fault{lagLink}, []kind{get, put, bitop}}},
	ruleVouch:            {"a new link is used only once its session has answered a later PING", 226, focus{[]fault{freezeProxy, closeIdleLinks}, []kind{put, transfer, bitop}}},
}

func TestEveryRuleIsNeeded(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	const patience = 10_000
	for without := rule(1); without <= ruleVouch; without++ {
		r := everyRule[without]
		t.Run(r.name, func(t *testing.T) {
			for seed := r.seed; seed < r.seed+patience; seed++ {
				if failure := simulate(seed, r.focus, without, false).failure; failure != "" {
					t.Logf("seed %d: %s", seed, failure)
					if failure := simulate(seed, r.focus, 0, false).failure; failure != "" {
						t.Errorf("it also fails with the rule: %s", failure)
					}
					return
				}
			}
			t.Errorf("%d histories pass without it", patience)
		})
	}
}
