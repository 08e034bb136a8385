"""The whole model beside its peers."""
