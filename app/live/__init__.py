"""What follows when records arrive: the worklist, watched models, alerts and advice."""
