package main

func Example() {
	main()
	// Output:
	// mallory: publishes block 99
	// reader: 1 block of mallory's was rejected
	// reader: that counts against her standing
	// bob: publishes block 2
	// reader: 1 block waits for its parent
	// alice: publishes block 1
	// reader: block 1, "alice pays bob"
	// reader: block 2, "bob pays carol"
	// bob: publishes block 1
	// bob: publishes block 3
	// reader: block 3, "carol pays dave"
	// reader: 1 repeat was hidden
}
