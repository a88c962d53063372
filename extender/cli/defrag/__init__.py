"""`fabricfit defrag`: reads the cluster, plans moves, reports them and makes them."""
