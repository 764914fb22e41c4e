"""Three functions that write into an argument: one is read afterwards, one is not, and one has no known caller."""

import torch


def read_again(prediction):
    loss = (prediction * prediction).mean()
    prediction -= 1  # read again
    return loss


def never_read(prediction):
    loss = (prediction * prediction).mean()
    prediction -= 1  # never read
    return loss


def uncalled(prediction):
    loss = (prediction * prediction).mean()
    prediction -= 1  # uncalled
    return loss


def train(model, batches):
    for batch in batches:
        first = model(batch)
        loss = read_again(first) + first.sum()
        second = model(batch)
        loss = loss + never_read(second) / second.size(0)
        loss.backward()
