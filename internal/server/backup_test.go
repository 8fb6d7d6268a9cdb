package server_test

var backupAccess = map[string]access{}
