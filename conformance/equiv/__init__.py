"""`equiv`'s judge: does a program train the same on N replicas as on one, and if not, why?"""
