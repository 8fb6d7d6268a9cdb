package rest

var backupRoutes = []Route{}
