package main

func Example() {
	main()
	// Output:
	// service: starts with 0 orders in its ledger
	// shop:    orders ["tea" "jam" "milk"]
	// service: handled "tea"
	// service: handled "jam"
	// service: goes down
	// shop:    orders ["rice" "salt"]
	// service: starts with 2 orders in its ledger
	// service: handled "milk"
	// service: handled "rice"
	// service: handled "salt"
	// service: caught up
	// shop:    orders ["figs"]
	// service: handled "figs"
	// service: goes down
	// the ledger has each order once: ["tea" "jam" "milk" "rice" "salt" "figs"]
}
