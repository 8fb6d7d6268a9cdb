// Package torture holds the fault-injection tests. They drive the built program through its APIs while they break
// what it depends on, and then check the recorded history against docs/guarantees.md. A violation of a guarantee is
// called a breach.
//
//   - The fault run (torture_test.go) kills processes, empties databases, cuts connections, fills the disk and moves
//     the clock. Its clients are in workload_test.go and registers_test.go, and its checks in check_test.go,
//     history_test.go and views_test.go.
//   - The operator run (operator_test.go) reconfigures, copies, restores and replaces the hub. Its actions are in
//     operator_actions_test.go, and its clients and checks in operator_check_test.go.
//   - world_test.go has what the two runs share.
//   - folder_test.go opens the data folders of earlier versions, and folders that have been damaged.
//
// The fault run of log capture is in package logcapture, below this one.
package torture
