"""The accuracy measure and its reference, which never passes through the derivation."""
