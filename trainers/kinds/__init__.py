"""What each kind of label needs: a head, its loss and its predictions."""
