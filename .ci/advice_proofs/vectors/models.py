"""Each request loads a model."""

import itertools

import torch

import stanch

UNITS = 80
tenants = itertools.count()


def load_model(tenant):
    return torch.nn.Linear(128, 128)


models = []
pool = stanch.Pool(load_model, max_items=2)


def leak_torch_models():
    models.append(load_model(next(tenants)))
    models[-1](torch.ones(128))


def fix_torch_models():
    with pool.lease(next(tenants)) as model:
        model(torch.ones(128))
