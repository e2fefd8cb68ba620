"""The kubectl plugin: one module for each verb. It records intent, and the operator acts."""
