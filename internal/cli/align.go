package cli

type alignCommands struct{}
