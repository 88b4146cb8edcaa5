"""What training code calls on a replica: loss scaling, optimizers and summaries."""
