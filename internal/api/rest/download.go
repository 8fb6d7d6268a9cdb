package rest

import (
	"errors"
	"net/http"
)

// download writes a reply of any length. It begins the reply only with the first bytes, so that an error before then
// can still be sent as a problem document.
type download struct {
	call        *call
	contentType string
	// fileName, if set, is the name under which a browser saves the reply.
	fileName string
}

func (d *download) begin() {
	c := d.call
	if c.Status != 0 {
		return
	}
	header := c.W.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Accept-Ranges", "none")
	header.Set("X-Accel-Buffering", "no") // Without this, nginx copies the reply to its own disk.
	if d.fileName != "" {
		header.Set("Content-Disposition", `attachment; filename="`+d.fileName+`"`)
	}
	c.Begin(http.StatusOK, d.contentType)
}

func (d *download) Write(data []byte) (int, error) {
	d.begin()
	if d.call.R.Method == http.MethodHead {
		return 0, errors.ErrUnsupported
	}
	if err := d.call.Write(data); err != nil {
		return 0, err
	}
	return len(data), nil
}

// cutOff takes the result of writing the download, and returns it. If that is an error and the reply has begun, it
// arranges for the connection to be aborted, because a reply that ends normally would look complete. The argument what
// names the download in the log.
func (d *download) cutOff(what string, err error) error {
	c := d.call
	if err != nil && c.Status != 0 && c.R.Method != http.MethodHead {
		c.logger.Warn(what+" was cut off", "error", err)
		c.aborted = true
	}
	return err
}
