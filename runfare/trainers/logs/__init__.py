"""Training logs: `formats` collects what each prints, `steady` finds the steady state, `read` joins them."""
