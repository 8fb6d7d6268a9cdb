package cli

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/freshet-hub/freshet/internal/config"
	"github.com/freshet-hub/freshet/internal/server"
)

type serveCommand struct {
	Config string `help:"A configuration file." placeholder:"FILE" env:"FRESHET_CONFIG"`
	hubFlags
}

type hubFlags struct {
	Data    string   `help:"The data folder (default ./freshet-data; for dapr ./freshet-dapr-APP)." placeholder:"DIR"`
	Listen  string   `help:"The address of the hub's API (default 127.0.0.1:7400; for dapr none)." placeholder:"ADDR"`
	Abandon []string `help:"Start even though that loses this storage's keys or history." placeholder:"STORAGE"`
	Copy    bool     `help:"Treat the data folder as a copy, such as a disk snapshot. Pass it on one start only."`
	Verbose bool     `help:"Log debug messages too."`

	AbandonView []string `help:"Let this declared view give up its counts or values of its keys." placeholder:"VIEW"`
}

func (c *serveCommand) Run(s *session) error {
	settings, err := loadSettings(c.Config)
	if err != nil {
		return err
	}
	return c.serve(s, settings, false)
}

// loadSettings reads a configuration file, or returns the default settings if path is empty.
func loadSettings(path string) (*config.Config, error) {
	if path == "" {
		return config.Default(), nil
	}
	return config.Load(path)
}

func (c *hubFlags) serve(s *session, settings *config.Config, adopt bool) (err error) {
	if c.Data != "" {
		if settings.Data, err = filepath.Abs(c.Data); err != nil {
			return err
		}
	}
	if c.Listen != "" {
		settings.Listen = c.Listen
	}
	err = c.runNode(s, settings, adopt)
	if errors.Is(err, server.ErrSnapshot) {
		// The data folder has recorded what it is, so this start makes the hub a copy.
		return c.runNode(s, settings, adopt)
	}
	return err
}

// runNode starts the hub, and stops it when it fails or the command is interrupted.
func (c *hubFlags) runNode(s *session, settings *config.Config, adopt bool) error {
	resources := server.Resources(settings)
	server.TuneRuntime(resources)
	logger := s.logger(c.Verbose)
	options := s.hubOptions
	options.AdminToken = os.Getenv("FRESHET_ADMIN_TOKEN")
	options.Abandon = c.Abandon
	options.AbandonViews = c.AbandonView
	options.Copy = c.Copy
	options.Adopt = adopt
	options.Logger = logger
	node, err := server.Start(s.ctx, settings, options)
	if err != nil {
		return err
	}
	for i, app := range node.Dapr {
		logger.Info("serving Dapr's state API", "app_id", settings.Dapr[i].AppID, "http", app.HTTP, "grpc", app.GRPC)
	}
	logger.Info("listening",
		"url", node.URL,
		"data", settings.Path(settings.Data),
		"tokens", node.Hub.Tokens.Required(),
		"memory_mib", resources.Memory>>20,
		"cores", resources.Cores,
	)
	if node.URL != "" {
		logger.Info("serving the web console", "url", node.URL+"/")
	}
	select {
	case <-s.ctx.Done():
	case err = <-node.Failed():
	}
	logger.Info("stopping")
	err = errors.Join(err, node.Close())
	if err == nil {
		logger.Info("stopped")
	}
	return err
}

// logger returns a logger that writes text to a terminal, and JSON to anything else.
func (s *session) logger(verbose bool) *slog.Logger {
	options := new(slog.HandlerOptions)
	if verbose {
		options.Level = slog.LevelDebug
	}
	if s.errTerminal {
		return slog.New(slog.NewTextHandler(s.err, options))
	}
	return slog.New(slog.NewJSONHandler(s.err, options))
}
