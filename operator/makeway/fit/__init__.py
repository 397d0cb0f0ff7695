"""Pure prediction of the scheduler: would this pod run on that node?"""
