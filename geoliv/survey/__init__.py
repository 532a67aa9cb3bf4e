"""The web application that collects pairwise votes on photos."""
