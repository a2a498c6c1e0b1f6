"""Takes optimiser steps on a CPU or a GPU, in one training loop."""
