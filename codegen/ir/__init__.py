"""The graph: scalar types, nodes, the op table, and the constructors of every kind of node."""
