"""The cladogenetic diversification rate shift model of Maliet and Morlon."""
