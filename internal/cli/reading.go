package cli

// readingOptions is wire.Reading, as flags.
type readingOptions struct {
	IgnoreUnknown  bool     `help:"Pass over columns and members that the schema lacks."`
	Nulls          []string `help:"Cells that mean no value in any column, such as NA." placeholder:"TEXT"`
	Decimal        string   `help:"The decimal mark: . or ," placeholder:"MARK"`
	DateOrder      string   `help:"How to read 03/04/2025: dmy, mdy or ymd." placeholder:"ORDER"`
	Columns        []string `help:"The decimal mark or date order of single fields, such as price=comma,placed=dmy." placeholder:"FIELD=HOW"`
	TimeZone       string   `help:"The zone of times that name none (default UTC)." placeholder:"ZONE"`
	Epoch          string   `help:"The unit of times given as numbers: s, ms, us or ns." placeholder:"UNIT"`
	Charset        string   `help:"The encoding of text that is not UTF-8, such as windows-1252." placeholder:"NAME"`
	Separator      string   `help:"comma, semicolon, tab or bar, if the header does not tell." placeholder:"NAME"`
	Quote          string   `help:"What encloses a cell: double (the default), single or none." placeholder:"NAME"`
	Escape         string   `help:"backslash, if one stands before quotes and separators that are text." placeholder:"NAME"`
	PadRows        bool     `help:"Read rows that are too short as if their last cells were empty."`
	MissingColumns string   `help:"hold (the default) or allow: whether to load a table that lacks a column of the stream's previous file." placeholder:"RULE"`
	NoHeader       bool     `help:"The table has no header: its columns are in field order."`
	HeaderLine     int      `help:"The line that holds the header, if it is not found by itself." placeholder:"N"`
	Records        string   `help:"The path of the array that holds a JSON document's records, or . if the document is the record." placeholder:"PATH"`
}
