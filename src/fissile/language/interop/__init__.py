"""Arrays and objects that come from outside a trace, and arrays that go to other libraries."""
