# params.yaml as it stands. With the pocket model, that is a run of some minutes on two cores.
