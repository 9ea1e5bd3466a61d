from support.supervised import launch

__all__ = ["launch"]
