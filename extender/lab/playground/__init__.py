"""What `fabricfit demo --keep` leaves running: a cluster for trying one's own manifests."""
