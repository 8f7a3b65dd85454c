"""A party's rows as a run reads them, and which of them it holds back."""
