"""Tables over the whole product of the state variables, kept in factors."""
