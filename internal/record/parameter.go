package record

// Parameter sets or replaces a runtime parameter, such as a policy or a limit. The index does not interpret it.
type Parameter struct {
	standalone
	// Component is the kind of parameter. Together with VHost and Name, either of which may be empty, it identifies the parameter.
	Component, VHost, Name string
	// Value is JSON.
	Value    string
	Replaces Number
	By       Actor
}

// Ends implements Ending.
func (r *Parameter) Ends() Number { return r.Replaces }

func (*Parameter) kind() kind { return kindParameter }
func (r *Parameter) fields(c *codec) {
	c.text(&r.Component)
	c.text(&r.VHost)
	c.text(&r.Name)
	c.text(&r.Value)
	number(c, &r.Replaces)
	r.By.fields(c)
}

// ParameterClear ends a Parameter.
type ParameterClear struct{ End }

func (*ParameterClear) kind() kind { return kindParameterClear }
